PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DEMO := kgdg-runs/demo

# ParlAI warns about one of its own imports at every start.
export PYTHONWARNINGS := ignore:pkg_resources is deprecated

.PHONY: install demo test lint bench

install: $(VENV)/.installed

# ParlAI's pins would drag in an old stack, so it and this package go in without dependencies.
$(VENV)/.installed: requirements-dev.txt pyproject.toml setup.py
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -r requirements-dev.txt
	$(BIN)/python -m pip install --no-deps parlai==1.7.2
	$(BIN)/python -m pip install --no-deps --editable .
	touch $@

demo: install
	rm -rf $(DEMO)
	@echo "== 1/3 Fine-tuning BART-base on the sample corpus"
	$(BIN)/parlai train_model -m kgdg_agents/conddl -t kgdg:sample -mf $(DEMO)/model \
		-dt train:ordered --max-train-steps 33 --warmup-updates 4 --lr-scheduler linear \
		--learningrate 1e-4 --teacher-forcing-updates 24 --plan-length 24 --truncate 48 \
		--validation-max-exs 8 --log-every-n-steps 3 --seed 1
	@echo "== 2/3 Evaluating it on documents that it has not seen"
	$(BIN)/parlai eval_model -mf $(DEMO)/model -t kgdg:sample -dt test -bs 2 --loglevel report
	@echo "== 3/3 Asking it about tasks/sample/lighthouse.txt"
	@$(BIN)/python examples/ask.py $(DEMO)/model \
		tasks/sample/lighthouse.txt tasks/sample/questions.txt
	@echo "To chat yourself:"
	@echo "  $(BIN)/parlai interactive -mf $(DEMO)/model --knowledge-path tasks/sample/lighthouse.txt"

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: install
	$(BIN)/python -m pip install --quiet ctranslate2
	$(BIN)/python -m benchmarks $(BENCH)
