from ncore.ui import shell
from ncore.ui.views import compare

shell.render_graph_page(compare.render_page)
