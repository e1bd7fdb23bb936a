"""From UTF-8 to words: `tables` drive `fold`, `split` cuts its output, `locate` leads back."""
