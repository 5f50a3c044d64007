"""A stand-in for Power BI and Entra ID, as strict and as odd as the services are reported to be."""

from demo.powerbi.controls import Clock, Fault, Switches
from demo.powerbi.server import PowerBIStandIn

__all__ = ["Clock", "Fault", "PowerBIStandIn", "Switches"]
