from ncore.ui import shell
from ncore.ui.views.predictions import page

shell.render_graph_page(page.render_page, has_own_gate=True)
