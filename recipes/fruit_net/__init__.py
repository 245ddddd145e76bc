"""The recipe of the shipped fruit_net model. The model card has the commands."""
