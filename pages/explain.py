from ncore.ui import shell
from ncore.ui.views import explain

shell.render_graph_page(explain.render_page, explain.render_node)
