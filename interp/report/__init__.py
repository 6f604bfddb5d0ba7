"""From a run's data to Plotly figures and one HTML page."""
