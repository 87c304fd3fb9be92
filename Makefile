PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

export DO_NOT_TRACK := 1
export PREFECT_SERVER_ANALYTICS_ENABLED := false

.PHONY: demo live test lint wheel-check solr-check kafka-check cluster-check benchmark-tools pins

demo: .venv/.installed
	$(BIN)/python -m flows.train

live: .venv/.installed-api
	$(BIN)/python -m flows.cli live

# Without bytecode, each of the many commands that the tests start would compile the source.
test: .venv/.installed-test
	PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest -q -n 2 --dist loadfile

lint: .venv/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel-check: .venv/.installed-test
	bash .ci/wheel-check

# Needs Java 11 or later, and Maven.
solr-check: .venv/.installed-test .venv/solr
	SOLR_JARS=.venv/solr $(BIN)/python -m pytest -q tests/solr/check_*.py

# Needs Java 17 or later, and Maven.
kafka-check: .venv/.installed-test .venv/kafka
	KAFKA_JARS=.venv/kafka $(BIN)/python -m pytest -q tests/kafka/check_kafka.py

# Needs Redis or Valkey, and micromamba for Helm, etcd and Kubernetes's API server.
cluster-check: .venv/.installed-test .venv/kubernetes
	PATH="$(CURDIR)/.venv/kubernetes/bin:$$PATH" $(BIN)/python -m pytest -q tests/cluster/check_*.py

benchmark-tools: .venv/.installed-benchmarks

# Needs uv.
pins:
	uv pip compile --quiet pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate --output-file constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/solr .venv/kafka: .venv/%: tests/%/pom.xml | $(BIN)/python
	rm -rf $@ $@.draft
	mvn --batch-mode --quiet --file $< -DoutputDirectory="$(CURDIR)/$@.draft" \
		org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies
	mv $@.draft $@

.venv/kubernetes: | $(BIN)/python
	micromamba create --yes --quiet --prefix "$(CURDIR)/$@" --channel conda-forge \
		kubernetes-helm kubernetes-server etcd || (rm -rf $@ && false)

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e .
	@touch $@

.venv/.installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e '.[$*]'
	@touch $@ .venv/.installed
