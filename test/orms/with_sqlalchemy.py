"""The shop of test/t/orms.pl, in SQLAlchemy with Alembic."""
import pathlib
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from sqlalchemy import orm
from sqlalchemy.dialects.postgresql import insert

RELEASE, LAYOUT = int(sys.argv[1]), sys.argv[2]
JANUARY, FEBRUARY = date(2030, 1, 5), date(2030, 2, 5)

engine = sa.create_engine("postgresql+psycopg2://", future=True)
session = orm.Session(engine, future=True)
config = Config("alembic.ini")
config.set_main_option("script_location", "migrations")
Base = orm.declarative_base(metadata=sa.MetaData(naming_convention={"uq": "%(table_name)s_%(column_0_name)s_key"}))


class Order(Base):
    __tablename__ = "orders"
    __table_args__ = {} if LAYOUT == "plain" else {"postgresql_partition_by": "RANGE (day)"}
    id = sa.Column(sa.BigInteger, primary_key=True)
    ref = sa.Column(sa.String(20 * RELEASE), nullable=False, unique=True)
    day = sa.Column(sa.Date, nullable=False)
    total = sa.Column(sa.Integer, nullable=False)
    coupon = sa.Column(sa.Text, unique=RELEASE > 1)
    items = orm.relationship("Item", cascade="all, delete", passive_deletes=True)


class Item(Base):
    __tablename__ = "items"
    id = sa.Column(sa.BigInteger, primary_key=True)
    order_id = sa.Column(sa.ForeignKey("orders.id", ondelete="CASCADE"), nullable=False)


def include_name(name, kind, parents):
    return kind != "table" or not name.startswith("orders_")


def run_migrations(context):
    """What env.py does."""
    with engine.begin() as connection:
        context.configure(connection, target_metadata=Base.metadata, compare_type=True, include_name=include_name)
        context.run_migrations()


def generate():
    operations = []

    def keep_unless_empty(context, revision, scripts):
        operations.extend(scripts[0].upgrade_ops.as_diffs())
        if not operations:
            scripts.clear()

    command.revision(config, autogenerate=True, process_revision_directives=keep_unless_empty)
    return "changes" if operations else "nothing"


def refusal(row):
    try:
        with orm.Session(engine) as other, other.begin():
            other.add(row)
    except sa.exc.IntegrityError as error:
        return error.orig.pgcode
    return "accepted"


def install():
    command.init(config, "migrations")
    pathlib.Path("migrations/env.py").write_text(
        "import __main__, alembic.context\n__main__.run_migrations(alembic.context)\n")
    print("first migration:", generate())
    command.upgrade(config, "head")
    print("after the first:", generate())


def work():
    a = Order(ref="a", day=JANUARY, total=10, coupon="spring", items=[Item()])
    b = Order(ref="b", day=FEBRUARY, total=20, items=[Item(), Item()])
    session.add_all([a, b])
    session.commit()
    a.total = 11
    session.commit()
    print("saved:", session.query(Order).filter_by(ref="a").one().total)
    print("same id:", refusal(Order(id=a.id, ref="c", day=FEBRUARY, total=0)))
    print("same ref:", refusal(Order(ref="a", day=FEBRUARY, total=0)))
    print("orphan:", refusal(Item(order_id=-1)))

    rows = [{"ref": str(ref), "day": FEBRUARY, "total": 100} for ref in ["a", "b", *range(50)]]
    session.execute(insert(Order).values(rows).on_conflict_do_nothing(index_elements=[Order.ref]))
    session.commit()
    print("skipped:", session.query(Order).count(), a.total)
    rows = [{"ref": str(ref), "day": FEBRUARY, "total": 7} for ref in ["a", "b", *range(98)]]
    new = insert(Order).values(rows)
    session.execute(new.on_conflict_do_update(index_elements=[Order.ref], set_={"total": new.excluded.total}))
    session.commit()
    print("upserted:", *session.query(sa.func.count(), sa.func.sum(Order.total)).one())
    session.query(Order).filter_by(ref="a").with_for_update().one().total = 12
    session.commit()
    print("locked and changed:", a.total)

    b.day = JANUARY
    session.commit()
    counted = session.query(Order, sa.func.count()).join(Item).group_by(Order.id).order_by(Order.ref)
    print("grouped:", *(f"{order.ref}={n}" for order, n in counted))
    session.delete(b)
    session.commit()
    print("items left:", session.query(Item).count())
    session.close()


def race(step):
    """Four clients take a step for each of twelve keys, at the same moment.  Two are in each month."""
    barrier = threading.Barrier(4)

    def turn(key, day):
        barrier.wait()
        try:
            with orm.Session(engine) as own, own.begin():
                return step(own, key, day)
        except Exception:
            barrier.abort()
            raise

    with ThreadPoolExecutor(4) as pool:
        return sum(pool.map(lambda day: [turn(key, day) for key in range(12)], [JANUARY, FEBRUARY] * 2), [])


def create(own, key, day):
    order = Order(ref=f"new{key}", day=day, total=0)
    try:
        with own.begin_nested():
            own.add(order)
        return order.id, True
    except sa.exc.IntegrityError:
        return own.query(Order).filter_by(ref=f"new{key}").one().id, False


def count(own, key, day):
    new = insert(Order).values(ref=f"count{key}", day=day, total=1)
    own.execute(new.on_conflict_do_update(index_elements=[Order.ref], set_={"total": Order.total + 1}))


def compete():
    got = race(create)
    print("raced to create:", len({id for id, _ in got}), sum(created for _, created in got))
    race(count)
    counted = session.query(sa.func.count(), sa.func.sum(Order.total)).filter(Order.ref.startswith("count"))
    print("raced to count:", *counted.one())
    session.close()


def upgrade():
    print("second migration:", generate())
    command.upgrade(config, "head")
    print("after the second:", generate())
    print("same coupon:", refusal(Order(ref="c", day=FEBRUARY, total=0, coupon="spring")))
    found = sa.inspect(engine)
    keys = [found.get_pk_constraint("orders"), *found.get_unique_constraints("orders")]
    print("schema:", keys, found.get_columns("orders"), found.get_foreign_keys("items"))
    print("keys:", *sorted((key.get("constrained_columns") or key["column_names"])[0] for key in keys))

    command.downgrade(config, "-1")
    print("rolled back:", refusal(Order(ref="c", day=FEBRUARY, total=0, coupon="spring")))
    session.execute(sa.delete(Order))
    session.commit()
    print("emptied:", session.query(Order).count(), session.query(Item).count())


if RELEASE == 1:
    install()
else:
    work()
    compete()
    upgrade()
