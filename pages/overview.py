from ncore.ui import shell
from ncore.ui.views import overview

shell.render_graph_page(overview.render_page)
