"""The Power BI destination."""
