from .results_explorer import explore_results as explore_results
from .summaries import results_html as results_html
from .summaries import trace_html as trace_html
from .trace_explorer import explore_trace as explore_trace
