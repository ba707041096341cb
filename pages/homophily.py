from ncore.ui import shell
from ncore.ui.views import homophily

shell.render_graph_page(homophily.render_page)
