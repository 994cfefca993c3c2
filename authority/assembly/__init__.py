"""Makes a running authority from its settings, for `clockfence serve` and for a program that embeds one."""
