from django.db import migrations, models


def model(name, /, **fields):
    return migrations.CreateModel(name, [("id", models.BigAutoField(primary_key=True)), *fields.items()])


def parent(name):
    return models.ForeignKey(f"desk.{name}", on_delete=models.CASCADE)


class Migration(migrations.Migration):
    initial = True
    operations = (
        model("Plan", name=models.CharField(max_length=40, unique=True)),
        model(
            "Company",
            name=models.CharField(max_length=80, unique=True),
            plan=models.ForeignKey("desk.Plan", on_delete=models.PROTECT),
        ),
        model("Agent", company=parent("Company"), email=models.EmailField(unique=True)),
        model("Inbox", company=parent("Company"), name=models.CharField(max_length=80)),
        model(
            "Ticket",
            inbox=parent("Inbox"),
            assignee=models.ForeignKey("desk.Agent", null=True, on_delete=models.SET_NULL),
            subject=models.CharField(max_length=200),
            replies=models.PositiveIntegerField(default=0),
        ),
        model("Reply", ticket=parent("Ticket"), body=models.TextField()),
    )
