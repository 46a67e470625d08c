PYTHON ?= python3
BIN := .venv/bin

# Nothing here may find a real AWS account.
export AWS_ACCESS_KEY_ID := testing
export AWS_SECRET_ACCESS_KEY := testing
export AWS_REGION := us-east-1
export AWS_DEFAULT_REGION := us-east-1
export AWS_EC2_METADATA_DISABLED := true
export AWS_CONFIG_FILE := /dev/null
export AWS_SHARED_CREDENTIALS_FILE := /dev/null
unexport AWS_PROFILE AWS_SESSION_TOKEN
# The tests start many processes, and each would compile moto again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test lint check lock

setup: .venv/installed

.venv/installed: pyproject.toml requirements.lock
	test -x $(BIN)/uv || { $(PYTHON) -m venv .venv && $(BIN)/pip install --quiet "$$(grep '^uv==' requirements.lock)"; }
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraints requirements.lock --editable '.[dev]'
	touch $@

node_modules/installed: package.json package-lock.json
	npm ci --silent
	touch $@

demo: setup
	$(BIN)/python examples/demo.py

test: setup node_modules/installed
	$(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: test-semantic-kernel
test-semantic-kernel: .tools/semantic-kernel/installed
	.tools/semantic-kernel/bin/python -c "import semantic_kernel"
	.tools/semantic-kernel/bin/pytest -q tests/integrations/test_semantic_kernel.py

# Its own environment, because Semantic Kernel brings some 400 MB that nothing else needs.
.tools/semantic-kernel/installed: pyproject.toml | setup
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python --editable '.[semantic-kernel]' semantic-kernel==1.45.0
	touch $@

# Opt-in: the lowest and the newest versions that pyproject.toml allows, each in a new environment.
RANGE_TESTS := tests/released tests/local/test_moto_patches.py tests/api/test_requests.py tests/tools/test_arguments.py \
	tests/tools/test_definitions.py tests/models/test_bedrock.py tests/cli/test_help.py tests/cli/test_otlp.py \
	tests/runbooks/test_documents.py tests/runbooks/test_loading.py tests/integrations/test_as_tool.py \
	tests/cdk/test_layer.py::test_a_dependency_needs_a_wheel_for_the_lambdas_platform \
	tests/cdk/test_construct.py::test_cdk_nag_finds_nothing_but_the_apps_own_wildcard
.PHONY: test-ranges test-lowest-direct test-highest
test-ranges: test-lowest-direct test-highest
test-lowest-direct test-highest: test-%: setup
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .tools/$*
	$(BIN)/uv pip install --quiet --python .tools/$*/bin/python --resolution $* --editable . \
		--requirements pyproject.toml --extra dev
	.tools/$*/bin/pytest -q $(RANGE_TESTS)

# The real CDK CLI, against ministack on loopback. The tests start it, and stop it again.
.PHONY: test-deploy
test-deploy: setup node_modules/installed .tools/ministack/installed
	$(BIN)/pytest -q -n 2 --dist loadfile -m deploy tests/deploy

# Its own environment, because the Lambdas that it runs can see its packages.
.tools/ministack/installed: tests/deploy/ministack.txt | setup
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .tools/ministack
	$(BIN)/uv pip sync --quiet --python .tools/ministack/bin/python $<
	touch $@

# Opt-in: these need micromamba, and put llama.cpp and a small model in .tools/.
.PHONY: demo-model test-llama
demo-model: setup .tools/smollm2-1.7b.gguf
	$(BIN)/python examples/real_model/demo.py

test-llama: setup .tools/smollm2-1.7b.gguf
	$(BIN)/pytest -q -rP -m llama tests/models/test_llama.py

.tools/llama/bin/llama-server:
	@command -v micromamba > /dev/null || { echo "llama.cpp comes from conda-forge, so install micromamba first:" \
		"https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html" >&2; exit 1; }
	micromamba create --yes --prefix "$(CURDIR)/.tools/llama" --override-channels --channel conda-forge llama.cpp=9222

# The download stays until the last step is done, so that an interrupted run picks up from it.
.tools/smollm2-1.7b.gguf: | .tools/llama/bin/llama-server setup
	$(BIN)/uv run --quiet --python $(BIN)/python --script examples/real_model/smollm_gguf.py .tools/download/f16.gguf
	@echo "Quantising to 1 GB"
	.tools/llama/bin/llama-quantize .tools/download/f16.gguf .tools/download/q4.gguf Q4_0 > .tools/llama-quantize.log 2>&1
	mv .tools/download/q4.gguf $@
	rm -r .tools/download

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	for project in . $(patsubst %/state_machines,%,$(wildcard examples/*/state_machines)); do \
		(cd $$project && $(CURDIR)/$(BIN)/stepward compile --check --strict) || exit 1; done

check: lint test

lock:
	$(BIN)/uv pip compile --quiet pyproject.toml --extra dev --universal --python-version 3.11 --no-header --no-annotate -o requirements.lock

# Every fault at every point. `make test` runs a seeded share.
.PHONY: chaos
chaos: setup
	STEPWARD_CHAOS=all $(BIN)/pytest -q -n 2 -rP tests/durability/test_chaos.py tests/payables/test_chaos.py --show-capture=stdout

# Every scenario in the repository, recorded, replayed and written as a scenario. `make test` runs a seeded share.
.PHONY: test-replay
test-replay: setup
	STEPWARD_REPLAY=all $(BIN)/pytest -q -n 2 tests/replay/test_every_scenario.py

# Opt-in: mutation testing of the code that judges, approves, dispatches and restarts.
.PHONY: mutate
mutate: setup
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraints requirements.lock mutmut==3.10.0
	$(BIN)/python tests/mutation/mutate.py

# Stepward beside its peers, on loopback, and then the other benchmarks. It needs Linux.
.PHONY: bench
bench: setup .tools/peers/installed
	$(BIN)/python benchmarks/peers/compare.py
	for script in benchmarks/*.py; do printf '\n## %s\n\n' $$script; $(BIN)/python $$script || exit 1; done

.tools/peers/installed: benchmarks/peers/requirements.txt | setup
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(@D)
	$(BIN)/uv pip sync --quiet --python $(@D)/bin/python $<
	touch $@
