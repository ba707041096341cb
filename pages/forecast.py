from ncore.ui import shell
from ncore.ui.views.forecast import page

shell.render_standalone_page(page.render_page)
