PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DEMO := kgdg-runs/demo
DOCUMENT := tasks/sample/lighthouse.txt
ZOO_MODEL := zoo:kgdg/conddl_wow/model

.PHONY: install demo test lint bench check-install gpu-check

install: $(VENV)/.installed

# ParlAI's pins would drag in an old stack, so it and this package go in without dependencies.
# pip would compile on one core, and the libraries' own tests too. A few of their files
# are for other versions of Python, and fail.
$(VENV)/.installed: requirements-dev.txt pyproject.toml setup.py
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --no-compile -r requirements-dev.txt
	$(BIN)/python -m pip install --no-compile --no-deps parlai==1.7.2
	$(BIN)/python -m pip install --no-deps --editable .
	$(BIN)/python -m compileall -qq -j 0 -x '/tests/' $(VENV)/lib || true
	touch $@

demo: install
	@echo "== 1/3 Asking the zoo's ConDDL about $(DOCUMENT)"
	@$(BIN)/python examples/ask.py $(ZOO_MODEL) $(DOCUMENT) tasks/sample/questions.txt
	@echo "To chat yourself: $(BIN)/parlai interactive -mf $(ZOO_MODEL) --knowledge-path $(DOCUMENT)"
	@echo "== 2/3 Fine-tuning it on the sample corpus"
	rm -rf $(DEMO)
	$(BIN)/parlai train_model -m kgdg_agents/conddl -t kgdg:sample -mf $(DEMO)/model \
		--init-model $(ZOO_MODEL) --max-train-steps 11 --warmup-updates 2 \
		--validation-max-exs 8 --log-every-n-steps 2 --seed 1
	@echo "== 3/3 Asking the fine-tuned model"
	@$(BIN)/python examples/ask.py $(DEMO)/model $(DOCUMENT) tasks/sample/questions.txt

# Compiling first spares each process that a test starts, where Python writes no bytecode itself.
test: install
	$(BIN)/python -m compileall -q kgdg_agents tasks projects zoo
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: install
	$(BIN)/python -m pip install --quiet ctranslate2
	$(BIN)/python -m benchmarks $(BENCH)

gpu-check: install
	$(BIN)/python tests/gpu_check.py $(CHECK)

check-install:
	$(PYTHON) tests/check_install.py $(INSTALLS)
