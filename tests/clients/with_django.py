"""Django's migrations and ORM against the empty database whose URL is in DATABASE_URL."""

import os
import unittest
from urllib.parse import urlsplit

import django
from django.conf import settings
from django.core.management import call_command
from django.db import IntegrityError, connection, models, transaction
from django.db.models.functions import TruncYear

url = urlsplit(os.environ["DATABASE_URL"])
server = {"HOST": url.hostname, "PORT": url.port, "USER": url.username, "NAME": url.path[1:]}
settings.configure(
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", **server}},
    INSTALLED_APPS=[f"django.contrib.{app}" for app in ("contenttypes", "auth", "sessions", "sites", "flatpages")],
    DEFAULT_AUTO_FIELD="django.db.models.BigAutoField",
)
django.setup()


class Post(models.Model):
    author = models.ForeignKey("auth.User", on_delete=models.CASCADE)
    slug = models.SlugField(unique=True)
    votes = models.PositiveIntegerField(default=0)
    extra = models.JSONField(default=dict)
    posted = models.DateTimeField(auto_now_add=True)

    class Meta:
        app_label = "sessions"
        db_table = "blog_post"


User = Post.author.field.related_model


class Django(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        call_command("migrate", verbosity=0)
        with connection.schema_editor() as editor:
            editor.create_model(Post)

    def test_orm(self):
        ann, bob = User.objects.bulk_create([User(username="ann"), User(username="Bob")])
        Post.objects.bulk_create(Post(author=ann, slug=f"p{n}", votes=n, extra={"n": n}) for n in range(5))
        Post.objects.bulk_create([Post(author=bob, slug="p0")], ignore_conflicts=True)
        self.assertEqual(Post.objects.filter(extra__n__gte=3).update(votes=models.F("votes") + 10), 2)
        totals = User.objects.annotate(votes=models.Sum("post__votes")).order_by("id")
        self.assertEqual([user.votes for user in totals], [30, None])
        self.assertEqual(User.objects.get(username__iexact="bob"), bob)
        self.assertEqual(len(Post.objects.annotate(year=TruncYear("posted")).values("year").distinct()), 1)
        self.assertEqual([post.votes for post in Post.objects.order_by("id").iterator(2)], [0, 1, 2, 13, 14])
        with transaction.atomic():
            Post.objects.select_for_update().get(slug="p1").delete()
            self.assertFalse(Post.objects.get_or_create(slug="p2", author=ann)[1])
        with self.assertRaises(IntegrityError), transaction.atomic():
            Post.objects.create(author_id=999, slug="orphan")
        ann.delete()
        self.assertEqual(Post.objects.count(), 0)

    def test_introspection(self):
        with connection.cursor() as cursor:
            constraints = connection.introspection.get_constraints(cursor, "blog_post")
            columns = connection.introspection.get_table_description(cursor, "blog_post")
        self.assertEqual([column.name for column in columns], ["id", "author_id", "slug", "votes", "extra", "posted"])
        self.assertEqual([it["foreign_key"] for it in constraints.values() if it["foreign_key"]], [("auth_user", "id")])
        self.assertTrue(constraints["blog_post_slug_key"]["unique"])

    def test_migrating_back_and_forth(self):
        call_command("migrate", "sites", "zero", verbosity=0)
        self.assertNotIn("django_site", connection.introspection.table_names())
        call_command("migrate", verbosity=0)
        self.assertIn("django_site", connection.introspection.table_names())


if __name__ == "__main__":
    unittest.main()
