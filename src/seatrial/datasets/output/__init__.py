"""Writing datasets: the store of finished videos, staged trees and mirrors."""
