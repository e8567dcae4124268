"""The dashboard and the reports.

`charts` draws results, `content` sets them in sentences and tables, and `views` and `report` show that: the first
with Streamlit, the second in one file. Only `charts` is public.
"""
