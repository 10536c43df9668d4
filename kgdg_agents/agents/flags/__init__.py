"""The flags that all models share, and the means to declare a model's own."""
