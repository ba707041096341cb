"""One module or package per page. Views only render; `ncore.analysis` computes."""
