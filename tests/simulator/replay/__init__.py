"""Generated handler programs, played through faults and deploys, and the oracle that judges their replays."""
