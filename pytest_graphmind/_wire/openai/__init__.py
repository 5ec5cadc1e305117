"""OpenAI's two dialects, also as Azure and compatible hosts speak them. The modules here hold what both share."""
