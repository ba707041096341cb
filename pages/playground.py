from ncore.ui import shell
from ncore.ui.views import playground

shell.render_standalone_page(playground.render_page)
