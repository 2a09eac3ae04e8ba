"""The site that `make docs` builds in build/docs. A new page needs no line here."""

from adcompiler.version import VERSION

project, release = "adcompiler", VERSION
extensions = ["myst_parser", "sphinx.ext.autodoc"]
myst_heading_anchors = 4  # so that a link to a section is the same here and in the repository
default_role = "code"  # what single backticks mean in a docstring
autodoc_typehints = "none"
html_theme, html_title, html_show_copyright = "furo", f"adcompiler {VERSION}", False
