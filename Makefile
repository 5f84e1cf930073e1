PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
SOURCE := $(or $(DATA),runs/sample-images)
OUT ?= runs/$(if $(DATA),$(basename $(notdir $(abspath $(DATA)))),sample)

.PHONY: run test test-system lint format bench protos task-keys images lock

# make run [DATA=folder] [OUT=folder] [ARGS="--model NAME --weights FILE"]
run: $(READY)
	$(if $(DATA),,$(BIN)/mcbm sample runs/sample-images)
	$(BIN)/mcbm fit "$(SOURCE)" --out "$(OUT)" $(ARGS)
	@folder="$(SOURCE)"; [ -d "$$folder" ] || folder=$$(dirname "$$folder"); \
	find -L "$$folder" -type f ! -path '*/.[!./]*' | grep -iE '\.(jpe?g|png|webp|bmp|tiff?)$$' | sort \
	| awk '{ all[NR] = $$0 } /\/test\// { held[++n] = $$0 } \
	END { if (!n) for (; n < NR; n++) held[n + 1] = all[n + 1]; for (i = 0; i < 3 && i < n; i++) print held[1 + int(i * n / 3)] }' \
	| while read -r image; do $(BIN)/mcbm explain "$(OUT)" "$$image" || true; done

test: $(READY)
	$(BIN)/pytest -q --ignore=tests/end_to_end

test-system: $(READY)
	tests/system/install-tools.sh
	PATH="$(abspath $(BIN)):$$PATH:$(abspath .tools/bin)" $(BIN)/pytest -q -o addopts=--import-mode=importlib tests/end_to_end tests/system

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff check --fix
	$(BIN)/ruff format

# make bench [DATA=folder] [ONLY="head serve"]
bench: $(READY)
	PATH="$(abspath $(BIN)):$$PATH:$(abspath .tools/bin)" $(BIN)/python -m benchmarks $(if $(DATA),--data "$(DATA)") $(ONLY)

protos: $(READY)
	$(BIN)/python -m grpc_tools.protoc -I protos --python_out=shared --pyi_out=shared --grpc_python_out=shared protos/mcbm/rpc/v1/*.proto

task-keys: $(READY)
	$(BIN)/python -m tests.task_keys.record --write

images:
	deploy/build-images.sh

lock:
	uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 --no-header --no-annotate -o requirements.lock

$(READY): pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.lock --editable ".[dev]"
	touch $@
