"""`freshlake sql`."""


def test_it_joins_tables_and_inserts(freshlake):
    freshlake("ingest", "people", "-", "--key", "id", stdin="id,name\n1,Ada\n2,Grace\n")
    freshlake("ingest", "orders", "-", stdin="person,amount\n1,5\n2,7\n1,6\n")
    tables = ["sql", "--table", "p=people", "--table", "o=orders"]
    freshlake(*tables, "INSERT INTO p VALUES (2, 'Barbara')")
    query = "SELECT name, sum(amount) total FROM o JOIN p ON person = id GROUP BY 1 ORDER BY 1"
    expected = [{"name": "Ada", "total": 11}, {"name": "Barbara", "total": 7}]
    assert freshlake(*tables, query).rows == expected
    assert "nope" in freshlake(*tables, "SELECT nope FROM p", code=1).stderr
