# The manual and the wheel. docs/maintaining.md describes these.
PUBLISHING := $(VENV)/publishing.stamp

.PHONY: docs reference readme-picture wheel git

docs: $(PUBLISHING) ## build the manual in build/site, and fail on a broken link
	$(BIN)/mkdocs build --strict --site-dir $(BUILD)/site

reference: $(PACKAGE) ## write the manual's command and Python references afresh from the code
	$(BIN)/python make/reference_pages.py

readme-picture: $(PACKAGE) ## draw the README's frame again; needs MPFAST_TEST_DATA
	$(PIP_INSTALL) matplotlib
	$(BIN)/python make/readme_picture.py $(MPFAST_TEST_DATA) docs/frame.jpg

wheel: $(PUBLISHING) ## build the wheel in build/wheel, and try it in a fresh environment outside the checkout
	rm -rf $(BUILD)/wheel
	$(BIN)/python -m build --quiet --outdir $(BUILD)/wheel
	$(BIN)/python make/try_wheel.py $(BUILD)/wheel/*.whl

$(PUBLISHING): $(PACKAGE)
	$(PIP_INSTALL) 'build>=1.4' 'mkdocs>=1.6,<2'
	@touch $@

# The hardware tutorial, which the tests run, undoes its change with git.
test: git
git:
	$(call debian,git,command -v git)
