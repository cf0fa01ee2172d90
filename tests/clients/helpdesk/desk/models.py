"""A help desk for many companies. It knows nothing of entity groups: every key is a plain `id`."""

from django.db import models


class Plan(models.Model):
    name = models.CharField(max_length=40, unique=True)


class Company(models.Model):
    name = models.CharField(max_length=80, unique=True)
    plan = models.ForeignKey(Plan, on_delete=models.PROTECT)


class Agent(models.Model):
    company = models.ForeignKey(Company, on_delete=models.CASCADE)
    email = models.EmailField(unique=True)


class Inbox(models.Model):
    company = models.ForeignKey(Company, on_delete=models.CASCADE)
    name = models.CharField(max_length=80)


class Ticket(models.Model):
    inbox = models.ForeignKey(Inbox, on_delete=models.CASCADE)
    assignee = models.ForeignKey(Agent, null=True, on_delete=models.SET_NULL)
    subject = models.CharField(max_length=200)
    replies = models.PositiveIntegerField(default=0)


class Reply(models.Model):
    ticket = models.ForeignKey(Ticket, on_delete=models.CASCADE)
    body = models.TextField()


class Attachment(models.Model):
    reply = models.ForeignKey(Reply, on_delete=models.CASCADE)
    name = models.CharField(max_length=200)
    size = models.BigIntegerField(default=0)
