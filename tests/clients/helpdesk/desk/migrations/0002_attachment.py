from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = (("desk", "0001_initial"),)
    operations = (
        migrations.CreateModel(
            "Attachment",
            [
                ("id", models.BigAutoField(primary_key=True)),
                ("reply", models.ForeignKey("desk.Reply", on_delete=models.CASCADE)),
                ("name", models.CharField(max_length=200)),
            ],
        ),
        migrations.AddField("Attachment", "size", models.BigIntegerField(default=0)),
        migrations.AddIndex("Ticket", models.Index(fields=["inbox", "subject"], name="ticket_by_subject")),
    )
