from .figures import Plots as Plots
from .gallery import draw_ahead as draw_ahead
from .gallery import figure_files as figure_files
from .pages import render_first_screen as render_first_screen
from .pages import render_remedies as render_remedies
from .pages import render_report as render_report
from .pages import write_comparison as write_comparison
from .pages import write_report as write_report
