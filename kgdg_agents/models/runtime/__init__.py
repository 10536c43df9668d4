"""What makes a model fast or small, and changes nothing that it means."""
