"""`cod report`: one HTML page, with its tables and figures as files for a paper. docs/reports.md describes them."""
