"""The help desk is adopted while it runs, and one company is then undone, exported and erased while the others write.

DATABASE_URL names an empty database, HENGE the program, and HENGE_HOST a node.
"""

import os
import subprocess
import threading
import time
import unittest
from urllib.parse import urlsplit

import django
from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.db import OperationalError, connection, transaction
from django.db.models import F

url = urlsplit(os.environ["DATABASE_URL"])
server = {"HOST": url.hostname, "PORT": url.port, "USER": url.username, "NAME": url.path[1:]}
settings.configure(
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", **server}},
    INSTALLED_APPS=["desk"],
    DEFAULT_AUTO_FIELD="django.db.models.BigAutoField",
)
django.setup()
Plan, Company, Agent, Inbox, Ticket, Reply, Attachment = apps.get_app_config("desk").get_models()

WRITING_SECONDS_MAX = 100


def sql(statement, *parameters):
    with connection.cursor() as cursor:
        cursor.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description else None


def open_company(name, plan):
    company = Company.objects.create(name=name, plan=plan)
    agent = Agent.objects.create(company=company, email=f"help@{name}.example")
    inbox = Inbox.objects.create(company=company, name="support")
    tickets = Ticket.objects.bulk_create(Ticket(inbox=inbox, assignee=agent, subject=f"{name} {n}") for n in range(20))
    Reply.objects.bulk_create(Reply(ticket=ticket, body=f"Thanks from {name}") for ticket in tickets)
    return company


class Customer(threading.Thread):
    """Keeps replying to one ticket, and tries again after a conflict, as any application must."""

    def __init__(self, company):
        super().__init__(daemon=True)
        self.ticket = Ticket.objects.filter(inbox__company=company).earliest("id")
        self.sent, self.stopping = 0, False
        self.start()

    def run(self):
        deadline = time.monotonic() + WRITING_SECONDS_MAX
        while not self.stopping and time.monotonic() < deadline:
            try:
                with transaction.atomic():
                    Reply.objects.create(ticket=self.ticket, body="Any news?")
                    Ticket.objects.filter(id=self.ticket.id).update(replies=F("replies") + 1)
                self.sent += 1
            except OperationalError as error:
                if error.__cause__.sqlstate not in ("40001", "40P01"):
                    raise
            time.sleep(0.02)
        connection.close()


class Story(unittest.TestCase):
    def others_go_on(self):
        for customer in self.customers:
            sent = customer.sent
            while customer.sent == sent:
                self.assertTrue(customer.is_alive())
                time.sleep(0.01)

    def test_the_life_of_a_tenant(self):
        call_command("migrate", "desk", "0001", verbosity=0)
        plan = Plan.objects.create(name="standard")
        acme, *others = (open_company(name, plan) for name in ("acme", "bolt", "cove"))
        self.customers = [Customer(company) for company in others]
        self.others_go_on()

        actions = dict(sql("SELECT table_name, action FROM henge.plan_entity_group('desk_company')"))
        self.assertEqual((actions["desk_reply"], actions["desk_plan"]), ("adopt", "shared"))
        sql("ALTER TABLE desk_company SET (entity_group_adopt = true)")
        self.others_go_on()
        call_command("migrate", verbosity=0)
        replies = Reply.objects.filter(ticket__inbox__company=acme)
        Attachment.objects.create(reply=replies.earliest("id"), name="acme.pdf")
        self.assertIn("Single entity group", replies.explain())

        # A deletion that forgets its filter reaches one company only, and is undone.
        [(position,)] = sql("SELECT henge.position('desk_company', %s)", acme.id)
        with transaction.atomic():
            sql("SELECT set_config('henge.entity_group', %s, true)", f"desk_company ({acme.id})")
            self.assertEqual(Ticket.objects.all().delete()[0], 41)
        self.others_go_on()
        sql(f"RESTORE ENTITY GROUP desk_company ({acme.id}) TO POSITION {position}")
        self.assertEqual((replies.count(), Attachment.objects.get().name), (20, "acme.pdf"))

        export = [os.environ["HENGE"], "export", "desk_company", str(acme.id)]
        script = subprocess.run(export, check=True, stdout=subprocess.PIPE, text=True).stdout
        self.assertEqual([word in script for word in ("acme.pdf", "standard", "bolt")], [True, True, False])
        sql(f"ERASE ENTITY GROUP desk_company ({acme.id})")
        self.others_go_on()
        self.assertEqual(sql("SELECT count(*) FROM henge.log('desk_company', %s)", acme.id), [(0,)])
        self.assertEqual(sorted(Agent.objects.values_list("company__name", flat=True)), ["bolt", "cove"])

        for customer in self.customers:
            customer.stopping = True
            customer.join()
            customer.ticket.refresh_from_db()
            self.assertEqual((customer.ticket.replies, customer.ticket.reply_set.count() - 1), (customer.sent,) * 2)

        sql("CREATE DATABASE elsewhere")
        subprocess.run([os.environ["HENGE"], "sql", "-d", "elsewhere"], input=script, check=True, text=True)


if __name__ == "__main__":
    unittest.main()
