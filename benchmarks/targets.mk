PEERS := build/peers
INSTALLERS := build/installers

.PHONY: bench

# Each Python peer needs its own version of the SDK.
$(PEERS)/.ready: benchmarks/targets.mk
	npm install --silent --prefix $(PEERS) --no-package-lock @modelcontextprotocol/server-filesystem@2026.8.31
	for peer in coding-tools-mcp==0.5.0 mcp-shell-server==1.1.14; do \
		$(PYTHON) -m venv $(PEERS)/$${peer%%=*} && $(PEERS)/$${peer%%=*}/bin/pip install --quiet $$peer || exit 1; done
	touch $@

$(INSTALLERS)/.ready: benchmarks/targets.mk | $(READY)
	npm install --silent --global --prefix $(INSTALLERS) pnpm@10
	$(BIN)/python -m pip install --quiet --upgrade --target $(INSTALLERS)/uv uv
	touch $@

bench: $(READY) $(PEERS)/.ready $(INSTALLERS)/.ready
	$(BIN)/python -m compileall -q server/pinfold
	$(BIN)/python tests/support/offline.py $(BIN)/python benchmarks/race.py $(PEERS)
	$(BIN)/python tests/support/offline.py $(BIN)/python benchmarks/start.py $(PEERS)
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/heavy.py --case source --written-back --large 100000
	$(BIN)/python benchmarks/heavy.py --case scratch pnpm uv npm --written-back
	$(BIN)/python benchmarks/network.py
	$(BIN)/python benchmarks/forwarding.py
	$(BIN)/python benchmarks/morning.py
	$(BIN)/python benchmarks/hooks.py
	$(BIN)/python benchmarks/secret_files.py
	$(BIN)/python benchmarks/phases.py
	$(BIN)/python benchmarks/files_entered.py
