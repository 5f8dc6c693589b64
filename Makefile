# The flags are not in .SHELLFLAGS, which the make 3.81 of macOS ignores.
SHELL := /usr/bin/env bash -euo pipefail
.DEFAULT_GOAL := help
.NOTPARALLEL:
.PHONY: help demo test-unit test test-go test-python test-python-locked test-python-newest test-privileged soak e2e \
	bench bench-peers bench-saves bench-recall bench-operator fuzz lint generate lock build images needs-test newest-crewai

VERSION ?= $(shell sed -n 's/^appVersion: //p' charts/warm-operator/Chart.yaml)
# A prefix for the images' names, with its final slash.
REGISTRY ?=
CONTAINER_TOOL ?= $(if $(shell docker info >/dev/null 2>&1 && echo yes),docker,buildah)
BUILD_FLAGS ?=
# Debian 12's buildah does not set BUILDPLATFORM, and cannot read the Dockerfile's default for it.
PLATFORM_FLAGS = $(if $(filter docker,$(CONTAINER_TOOL)),,--build-arg BUILDPLATFORM=linux/$(shell uname -m))
build_image = $(CONTAINER_TOOL) build $(PLATFORM_FLAGS) $(BUILD_FLAGS)
FUZZ_TIME ?= 5m
SOAK_TIME ?= 30m
EMBEDDER ?= all-MiniLM-L6-v2
PYTHON_TESTS ?= python/tests test/conformance test/recall
# Not repeated on the newest CrewAI: packaging installs the locked one, quality is compared with the locked one's, and
# the rest never run CrewAI.
LOCKED_ONLY := python/tests/test_hashing.py python/tests/test_packaging.py test/recall/test_quality.py \
	test/conformance/test_openapi.py test/conformance/test_warm_protocol.py
# What lint compiles for macOS. The rest would add the Kubernetes libraries, which take four minutes.
DARWIN_PACKAGES := ./cmd/warm-server ./engine/... ./test/engine ./test/postgrestest ./test/s3test

export CGO_ENABLED := 0
# This cache holds absolute paths: shared, it would report the files of another checkout.
export GOLANGCI_LINT_CACHE := $(CURDIR)/.cache/golangci-lint

# The assignment is a command of its own so that a missing tool stops the recipe.
tool = path=$$(hack/tool $(1)); "$$path"
# One word for the shell, whatever quotes it holds.
quote = '$(subst ','\'',$(1))'

# macOS allows 256 open files by default, and a run keeps its servers until it ends. Without bytecode, every process
# that a test starts would compile CrewAI again.
pytest = $(if $(filter Darwin,$(shell uname)),ulimit -Sn 4096; )env -u PYTHONDONTWRITEBYTECODE $(1)/bin/pytest
PYTEST_LOCKED = $(call pytest,.venv) $(PYTHON_TESTS)
PYTEST_NEWEST = $(call pytest,.venv-newest) -p no:cacheprovider $(PYTHON_TESTS) $(LOCKED_ONLY:%=--ignore=%)

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "%-16s %s\n", $$1, $$2 }' Makefile

demo: ## Show memory outliving its pod, and a bad run reverted, in a throwaway cluster (KEEP=1 keeps it)
	@hack/demo

test-unit: ## Run the tests that need only Go and Python, in under a minute
	@hack/test-unit

test: needs-test test-go test-python ## Run the Go and Python tests, against real servers

needs-test:
	@hack/needs go python race servers git

# These test a program that is built without the race detector, so that would only slow their clients down.
BLACK_BOX_TESTS := go test -count=1 -p 1 ./test/engine ./test/replicas
RACE_TESTS := CGO_ENABLED=1 go test -race -count=1
with_api_server = assets=$$(hack/tool envtest-assets); export KUBEBUILDER_ASSETS=$$assets

test-go:
	@hack/needs go race servers
	for name in postgres seaweedfs helm kubectl promtool; do hack/tool $$name >/dev/null; done
	[ "$$(uname)" != Linux ] || for name in postgres-15 pgbouncer-1.18 pgbouncer-1.24; do hack/tool $$name >/dev/null; done
	$(with_api_server); hack/side-by-side '$(BLACK_BOX_TESTS)' '$(RACE_TESTS) -timeout 20m ./controllers'
	$(with_api_server); $(RACE_TESTS) $$(go list ./... | grep -Ev '/(controllers|test/engine|test/replicas)$$')
	go test -count=1 -tags purego ./engine/vector ./engine/nearest ./engine/tenant ./engine/registry

# PostgreSQL is fetched first, or both suites would try to at once.
test-python: .venv/ready newest-crewai
	@hack/tool postgres >/dev/null
	@hack/side-by-side $(call quote,$(PYTEST_LOCKED)) $(call quote,$(PYTEST_NEWEST))

test-python-locked: .venv/ready
	$(PYTEST_LOCKED)

test-python-newest: newest-crewai
	$(PYTEST_NEWEST)

newest-crewai:
	hack/install-newest-crewai .venv-newest

test-privileged: ## Run the tests that mount file systems (Linux, as root)
	@hack/needs go python race mounts soak
	@$(MAKE) -s .venv/ready .venv-newest/bin/pytest
	CGO_ENABLED=1 hack/test-privileged -race -count=1
	$(call pytest,.venv) -m privileged
	$(call pytest,.venv-newest) -m privileged

soak: ## Run 200 tenants in 256 MiB for SOAK_TIME, with kills, exports and a full disk (Linux, as root)
	@hack/needs go soak
	SOAK_TIME=$(call quote,$(SOAK_TIME)) go test -tags privileged -count=1 -timeout 0 -v -run ManyTenants ./test/soak

e2e: ## Run the end-to-end tests in a throwaway cluster (KEEP=1 keeps it)
	hack/e2e

bench: bench-peers ## Measure the engine, on a quiet Linux machine
	go test -run '^$$' -bench . -benchtime 1x -timeout 1h ./test/bench
	go test -run '^$$' -bench . -p 1 ./engine/index ./engine/vector

bench-peers: test/peers/.venv/ready ## Compare with other stores, for docs/reference/performance.md (BENCH_FLAGS=--help)
	PYTHONPATH=test test/peers/.venv/bin/python -m peers $(BENCH_FLAGS)

bench-saves: .venv/ready ## Time a crew's saves beside those of an earlier commit (BENCH_FLAGS=--help)
	PYTHONPATH=test .venv/bin/python -m peers.saves $(BENCH_FLAGS)

bench-recall: test/recall/.venv/ready$(if $(filter e5-%,$(EMBEDDER)),-e5) ## Measure recall on LoCoMo and SciFact (DATA=path, BENCH_FLAGS=--help)
	PYTHONPATH=test test/recall/.venv/bin/python -m recall --embedder $(EMBEDDER) \
		$(if $(DATA),--data $(call quote,$(DATA))) $(BENCH_FLAGS)

bench-operator: ## Measure the operator in a throwaway cluster, on a quiet machine
	hack/e2e bench $(BENCH_FLAGS)

fuzz: ## Run each fuzz target for FUZZ_TIME
	for package in ./engine/filter ./engine/httpapi; do \
		targets=$$(go test -list '^Fuzz' $$package | grep '^Fuzz'); \
		for target in $$targets; do \
			go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZ_TIME) $$package; \
		done; \
	done

lint: .venv/ready ## Run the linters, and check that generated files are current
	$(call tool,golangci-lint) run
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy --strict python/src examples
	MYPYPATH=python/src .venv/bin/mypy --config-file test/peers/mypy.ini test/peers test/recall
	$(call tool,shellcheck) --external-sources .ci/run hack/*
	$(call tool,helm) lint --strict charts/warm-operator
	$(call tool,helm) lint --strict charts/warm-operator --set 'watchNamespaces={a}' \
		--set=monitoring.{serviceMonitor,alerts,dashboard}.enabled=true
	hack/generate --check
	go mod tidy -diff
	GOOS=linux GOARCH=arm64 go build -o /dev/null ./cmd/warm-server
	GOOS=darwin GOARCH=arm64 go vet $(DARWIN_PACKAGES)

generate: ## Write the generated code, CRDs, RBAC and API reference
	hack/generate

lock: ## Pin the newest Python packages for the tests and the benchmarks
	$(call tool,uv) --directory python pip compile --quiet --upgrade --universal --python-version 3.10 \
		--no-header --no-annotate --group dev pyproject.toml --output-file requirements.txt
	$(call tool,uv) pip compile --quiet --upgrade --universal --python-version 3.11 --no-header --no-annotate \
		--constraint python/requirements.txt python/pyproject.toml test/peers/requirements.in \
		--output-file test/peers/requirements.txt
	$(call tool,uv) pip compile --quiet --upgrade --universal --python-version 3.11 --no-header --no-annotate \
		--constraint python/requirements.txt python/pyproject.toml test/recall/requirements*.in \
		--output-file test/recall/requirements.txt

build: ## Build the programs into bin/
	go build -o bin/ ./cmd/...
	ln -sf kubectl-warm bin/kubectl_complete-warm

# Docker's legacy builder takes --platform but does not pass it on, so the program would be for the wrong processor.
images: ## Build both images from the Dockerfile
	@$(if $(and $(filter docker,$(CONTAINER_TOOL)),$(findstring --platform,$(BUILD_FLAGS))),hack/needs buildx)
	$(build_image) --target operator --tag $(REGISTRY)warm-operator:$(VERSION) .
	$(build_image) --target engine --tag $(REGISTRY)warm-server:$(VERSION) .

.venv/ready: python/requirements.txt python/pyproject.toml
	$(call tool,uv) venv --quiet --clear --python '>=3.11,<3.14' .venv
	$(call tool,uv) pip install --quiet --python .venv --requirement python/requirements.txt --editable python
	@.venv/bin/python -c 'from importlib.metadata import version; print("The locked CrewAI is", version("crewai"))'
	touch $@

.venv-newest/bin/pytest:
	hack/install-newest-crewai .venv-newest

# hnswlib compiles itself for the processor at hand, so neither a wheel nor a cached build will do.
test/peers/.venv/ready: test/peers/requirements.txt python/pyproject.toml
	$(call tool,uv) venv --quiet --clear --python '>=3.11,<3.14' $(@D)
	$(call tool,uv) pip install --quiet --python $(@D) --requirement $< --editable python \
		--no-binary hnswlib --refresh-package hnswlib
	touch $@

test/recall/.venv/ready: test/recall/requirements.txt python/pyproject.toml
	$(call tool,uv) venv --quiet --clear --python '>=3.11,<3.14' $(@D)
	$(call tool,uv) pip install --quiet --python $(@D) --constraint $< --requirement test/recall/requirements.in \
		--editable python
	touch $@

test/recall/.venv/ready-e5: test/recall/.venv/ready
	$(call tool,uv) pip install --quiet --python $(@D) --constraint test/recall/requirements.txt \
		--requirement test/recall/requirements-e5.in
	touch $@
