from puelvis.site.pages.html import check_model as check_model
from puelvis.site.pages.html import quoted as quoted
