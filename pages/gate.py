from ncore.ui import shell
from ncore.ui.views import gate

shell.render_graph_page(gate.render_page)
