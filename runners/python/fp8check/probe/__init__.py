"""Records a PyTorch trainer from inside its process. `setup` ties the parts together."""
