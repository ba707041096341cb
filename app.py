"""The dashboard. Start it with `ncore dashboard`, or `streamlit run app.py`."""

import streamlit as st

from ncore.ui import navigation, server

# Streamlit imports this file once to make the server, and then runs it as a script for each page view.
if __name__ == "__main__":
    navigation.register_pages().run()
else:
    app = st.App(__file__, lifespan=server.lifespan, middleware=server.MIDDLEWARE)
