from ncore.ui import shell
from ncore.ui.views.links import page

shell.render_standalone_page(page.render_page)
