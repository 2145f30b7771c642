# Every target installs what it needs. docs/testing.md describes them.

# A distribution's Python is built with optimisations that a self-compiled one often lacks.
PYTHON ?= $(shell /usr/bin/python3 -c 'import ensurepip, tomllib' 2>/dev/null && echo /usr/bin/python3 || echo python3)
TOOLS := .venv/installed
LAB := PYTHONPATH=tests .venv/bin/python -m lab
export PATH := $(CURDIR)/.venv/bin:$(PATH)
export UV_PYTHON_DOWNLOADS := never
# Make would take a $ in the user's command for one of its own.
override CMD := $(value CMD)
export CMD
# Each worker has a lab of its own. They often wait, so more of them than cores pays.
WORKERS ?= 4
TESTS ?= tests/integration

.PHONY: help demo lab test test-slow bench check style types lint lint-docs sanity unit integration molecule ptx lock system-packages test-packages

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1:/p' Makefile | awk -F: '{ printf "make %-12s %s\n", $$1, $$2 }'

demo: $(TOOLS) system-packages ## Plan, build, rerun and tear down a fleet in the lab
	@$(LAB) demo

lab: $(TOOLS) system-packages ## Open a shell in a running lab, or run CMD='...' there
	@$(LAB) shell $(if $(CMD),-- sh -c "$$CMD")

# The lab's tests take one job throughout, and the rest share the other two. Make would put off
# a target whose packages it had yet to look at.
test: $(TOOLS) test-packages ## Run everything that CI runs
	@$(LAB).turn $(MAKE) --no-print-directory --jobs=3 --keep-going --output-sync=target \
		--assume-old=system-packages --assume-old=test-packages integration check molecule lint lint-docs sanity

test-slow: $(TOOLS) test-packages ## Run the whole crash matrix and the long draw of plans, and build and boot Debian's real driver
	@tools/system-packages.sh qemu-system-x86 e2fsprogs
	nice .venv/bin/pytest -q -n $(WORKERS) -raP --durations=5 tests/slow

bench: $(TOOLS) test-packages ## Measure the runs that people wait for; JOBS='taint drain' chooses, BENCH_JSON=FILE saves
	@PYTHONPATH=tests .venv/bin/python -m benchmarks $(if $(BENCH_JSON),--json '$(BENCH_JSON)') \
		$(if $(SCALE),--scale '$(SCALE)') $(JOBS)

check: style types unit ## Run the quick part, which needs no lab

style: $(TOOLS) ## Run ruff's rules and check its format
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .

types: $(TOOLS) ## Run mypy on plugins/
	.venv/bin/mypy

lint: $(TOOLS) ## Run ansible-lint
	@mkdir -p .venv/compiled
	PYTHONPATH='$(CURDIR)/tests/lab/quick_start' LAB_COMPILED_CODE='$(CURDIR)/.venv/compiled' \
		.venv/bin/ansible-lint --offline --profile production site.yml galaxy.yml meta playbooks roles molecule inventories awx/playbooks

lint-docs: $(TOOLS) ## Run antsibull-docs on what ansible-doc shows
	.venv/bin/python tools/lint_docs.py

# Sanity has no time-outs, so it runs at the lowest priority and fills the moments in which the labs wait.
sanity: $(TOOLS) ## Run ansible-test sanity on an installed copy
	nice -n 19 .venv/bin/python tools/sanity.py

unit: $(TOOLS) ## Run the tests that need no lab
	.venv/bin/pytest -q tests/unit

integration: $(TOOLS) test-packages ## Run the tests in the lab; TESTS='...' chooses, WORKERS=n says how many at once
	.venv/bin/pytest -q -n $(WORKERS) --durations=5 $(TESTS)

molecule: $(TOOLS) system-packages ## Run every Molecule scenario in the lab, or SCENARIO=name
	$(LAB) molecule $(SCENARIO)

ptx: $(TOOLS) ## Compile the load test's kernels again, after a change to kernels.cu
	.venv/bin/python tools/build_ptx.py > .venv/ptx.py && mv .venv/ptx.py plugins/module_utils/_gpu/load/

lock: .venv/bin/uv ## Lock the tools and the oldest Ansible; UPGRADE=1 also moves what is locked
	.venv/bin/uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate \
		$(if $(UPGRADE),--upgrade) tests/requirements.in -o tests/requirements.lock
	.venv/bin/uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate \
		$(if $(UPGRADE),--upgrade) tests/oldest-ansible.in -o tests/oldest-ansible.lock

system-packages:
	@tools/system-packages.sh mmdebstrap systemd-container iproute2 openssh-client gnupg dpkg-dev apt-utils g++ \
		libc6-dev python3 rpm createrepo-c

# For the real kubelets and the audit's page.
test-packages: system-packages
	@tools/system-packages.sh python3-grpcio libseccomp2 chromium

$(TOOLS): tests/requirements.lock | .venv/bin/uv
	.venv/bin/uv pip sync -q --python .venv/bin/python --compile-bytecode tests/requirements.lock
	@touch $@

.venv/bin/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Needs Python 3.11 or later: set PYTHON.")'
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || tools/system-packages.sh python3-venv
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install -q --disable-pip-version-check "$$(grep '^uv==' tests/requirements.lock)"
