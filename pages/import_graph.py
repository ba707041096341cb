from ncore.ui import shell
from ncore.ui.views.importing import page

shell.render_standalone_page(page.render_page)
