# Every target first installs what the machine lacks; see scripts/setup.

export PATH := $(PATH):$(HOME)/.cargo/bin

HENGE := target/release/henge
SOAK_SECONDS ?= 1200

.PHONY: build demo package test lint compat bench soak setup

build: setup
	cargo build --release --locked

demo: build
	$(HENGE) demo

package: build
	@scripts/setup package
	scripts/package $(HENGE) target/dist

test:
	@scripts/setup test
	cargo test --locked

lint:
	@scripts/setup lint
	cargo fmt --all --check
	cargo clippy --locked --all-targets -- -D warnings
	target/venv/bin/ruff check
	target/venv/bin/mypy --ignore-missing-imports $$(git ls-files '*.py')

compat: build
	@scripts/setup compat
	target/compat/python/bin/python tests/compat/run.py --henge $(HENGE) $(PROGRAMS)

bench: build
	@scripts/setup bench
	benches/run $(SECTIONS)

soak: setup
	HENGE_SOAK_SECONDS=$(SOAK_SECONDS) cargo test --release --locked --test cluster soak -- --nocapture

setup:
	@scripts/setup
