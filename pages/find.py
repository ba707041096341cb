from ncore.ui import shell
from ncore.ui.views import find

shell.render_graph_page(find.render_page)
