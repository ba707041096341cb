from ncore.ui import shell
from ncore.ui.views import accuracy

shell.render_graph_page(accuracy.render_page)
