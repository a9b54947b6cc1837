"""Parts for integer and categorical variables."""
