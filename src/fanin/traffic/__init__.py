"""A model of aggregation's memory traffic, and times projected from it for several machines."""

from fanin.traffic.analysis import Analysis, analyze
from fanin.traffic.layout import Layout
from fanin.traffic.machines import H100, UPDOWN, Machine, this_cpu
from fanin.traffic.measuring import Profile, measure
from fanin.traffic.plotting import plot_scaling
from fanin.traffic.projection import Projection, project
from fanin.traffic.reads import Traffic, replay
from fanin.traffic.workload import Step, Workload

__all__ = [
    "H100",
    "UPDOWN",
    "Analysis",
    "Layout",
    "Machine",
    "Profile",
    "Projection",
    "Step",
    "Traffic",
    "Workload",
    "analyze",
    "measure",
    "plot_scaling",
    "project",
    "replay",
    "this_cpu",
]
