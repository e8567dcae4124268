"""The Streamlit pages. Start at `frame.py`; `sidebar.py` lists the controls."""
