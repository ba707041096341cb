from ncore.ui import shell
from ncore.ui.views import model

shell.render_graph_page(model.render_page)
