"""The shop of test/t/orms.pl, in Django."""
import importlib
import io
import os
import pathlib
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import django
from django.conf import settings
from django.core import management
from django.db import IntegrityError, connection, migrations, models, transaction

RELEASE, LAYOUT = int(sys.argv[1]), sys.argv[2]
JANUARY, FEBRUARY = date(2030, 1, 5), date(2030, 2, 5)

# The current folder holds the application's package, for its migrations.
os.makedirs("shop", exist_ok=True)
sys.path.insert(0, os.getcwd())
settings.configure(
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", "NAME": os.environ["PGDATABASE"]}},
    DEFAULT_AUTO_FIELD="django.db.models.BigAutoField",
    INSTALLED_APPS=["shop"])
django.setup()


class Order(models.Model):
    ref = models.CharField(max_length=20 * RELEASE, unique=True)
    day = models.DateField()
    total = models.IntegerField()
    coupon = models.TextField(null=True, unique=RELEASE > 1)

    class Meta:
        app_label = "shop"
        db_table = "orders"


class Item(models.Model):
    order = models.ForeignKey(Order, on_delete=models.CASCADE)

    class Meta:
        app_label = "shop"
        db_table = "items"


class CreateModelByDay(migrations.CreateModel):
    def database_forwards(self, app_label, editor, *states):
        editor.sql_create_table += " PARTITION BY RANGE (day)"
        super().database_forwards(app_label, editor, *states)
        del editor.sql_create_table


def manage(*arguments):
    output = io.StringIO()
    importlib.invalidate_caches()
    management.call_command(*arguments, stdout=output)
    return output.getvalue()


def generate():
    return "nothing" if "No changes" in manage("makemigrations", "shop") else "changes"


def refusal(model, **values):
    try:
        model.objects.create(**values)
    except IntegrityError as error:
        return error.__cause__.pgcode
    return "accepted"


def install():
    print("first migration:", generate())
    if LAYOUT != "plain":
        path = pathlib.Path("shop/migrations/0001_initial.py")
        path.write_text("from __main__ import CreateModelByDay\n" + re.sub(
            r"migrations\.CreateModel(?=\(\s*name=.Order.,)", "CreateModelByDay", path.read_text()))
    manage("migrate")
    print("after the first:", generate())


def work():
    a = Order.objects.create(ref="a", day=JANUARY, total=10, coupon="spring")
    b = Order.objects.create(ref="b", day=FEBRUARY, total=20)
    Item.objects.bulk_create([Item(order=a), Item(order=b), Item(order=b)])
    a.total = 11
    a.save()
    print("saved:", Order.objects.get(ref="a").total)
    print("same id:", refusal(Order, id=a.id, ref="c", day=FEBRUARY, total=0))
    print("same ref:", refusal(Order, ref="a", day=FEBRUARY, total=0))
    print("orphan:", refusal(Item, order_id=-1))

    orders = [Order(ref=ref, day=FEBRUARY, total=100) for ref in ["a", "b", *range(50)]]
    Order.objects.bulk_create(orders, ignore_conflicts=True)
    print("skipped:", Order.objects.count(), Order.objects.get(ref="a").total)
    orders = [Order(ref=ref, day=FEBRUARY, total=7) for ref in ["a", "b", *range(98)]]
    if django.VERSION >= (4, 1):
        Order.objects.bulk_create(orders, update_conflicts=True, unique_fields=["ref"], update_fields=["total"])
    else:
        Order.objects.bulk_create(orders, ignore_conflicts=True)
        stored = Order.objects.in_bulk([order.ref for order in orders], field_name="ref")
        for order in orders:
            order.id = stored[str(order.ref)].id
        Order.objects.bulk_update(orders, ["total"])
    print("upserted:", Order.objects.count(), Order.objects.aggregate(sum=models.Sum("total"))["sum"])
    Order.objects.update_or_create(ref="a", defaults={"total": 12})
    print("locked and changed:", Order.objects.get(id=a.id).total)

    b.day = JANUARY
    b.save()
    counted = Order.objects.annotate(n=models.Count("item")).filter(n__gt=0).order_by("ref")
    print("grouped:", *(f"{order.ref}={order.n}" for order in counted))
    b.delete()
    print("items left:", Item.objects.count())


def race(step):
    """Four clients take a step for each of twelve keys, at the same moment.  Two are in each month."""
    barrier = threading.Barrier(4)

    def client(day):
        try:
            return [step(key, day) for key in range(12) if barrier.wait() >= 0]
        except Exception:
            barrier.abort()
            raise
        finally:
            connection.close()

    with ThreadPoolExecutor(4) as pool:
        return sum(pool.map(client, [JANUARY, FEBRUARY] * 2), [])


def create(key, day):
    return Order.objects.get_or_create(ref=f"new{key}", defaults={"day": day, "total": 0})


def count(key, day):
    """All name one month, since PostgreSQL fails whoever waits for a row that changes its partition."""
    values = {"day": FEBRUARY if key % 2 else JANUARY, "total": day.month}
    with transaction.atomic():
        order, _ = Order.objects.update_or_create(ref=f"count{key}", defaults=values)
        Item.objects.create(order=order)


def compete():
    got = race(create)
    print("raced to create:", len({order.id for order, _ in got}), sum(created for _, created in got))
    race(count)
    counted = Order.objects.filter(ref__startswith="count")
    print("raced to count:", counted.count(), Item.objects.filter(order__in=counted).count())


def upgrade():
    print("second migration:", generate())
    manage("migrate")
    print("after the second:", generate())
    print("same coupon:", refusal(Order, ref="c", day=FEBRUARY, total=0, coupon="spring"))
    print("schema:", repr(manage("inspectdb", "orders", "items")))
    with connection.cursor() as cursor:
        found = connection.introspection.get_constraints(cursor, "orders")
    print("keys:", *sorted(key["columns"][0] for key in found.values() if key["unique"]))

    manage("migrate", "shop", "0001")
    print("rolled back:", refusal(Order, ref="c", day=FEBRUARY, total=0, coupon="spring"))
    manage("flush", "--no-input")
    print("emptied:", Order.objects.count(), Item.objects.count())


if RELEASE == 1:
    install()
else:
    work()
    compete()
    upgrade()
