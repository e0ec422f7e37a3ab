"""What people look at: the offline page, with its HTML, CSS and JavaScript, and the Excel workbook."""
