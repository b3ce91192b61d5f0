"""Tables with column mapping, whose files and log know the columns by other names."""

import json

import pyarrow as pa
import pytest
from support import readers
from support.delta_log import actions, commit, remove_action
from support.foreign import (
    append,
    assert_only_read,
    assert_reads,
    create,
    field,
    metadata_action,
    protocol_action,
    struct,
    writable_copy,
)

MODE = "delta.columnMapping.mode"
LEGACY = {"protocol": {"minReaderVersion": 2, "minWriterVersion": 5}}


@pytest.fixture(params=["name", "id"])
def mode(request):
    return request.param


def mapped(name, number, kind="long", physical_name=None):
    """A field of the log's schema, with the id `number`."""
    metadata = {
        "delta.columnMapping.id": number,
        "delta.columnMapping.physicalName": physical_name or f"col-{number}",
    }
    return field(name, kind, metadata)


def stored(mode, number, kind):
    """The field of a file that `mode`, and only that mode, matches with the id `number`."""
    if mode == "name":
        return pa.field(f"col-{number}", kind)
    return pa.field(f"any-{number}", kind, metadata={"PARQUET:field_id": str(number)})


def file_of(mode, columns):
    """Rows for a data file, from the values of each column by its id."""
    arrays = [pa.array(values) for values in columns.values()]
    fields = [
        stored(mode, number, array.type) for number, array in zip(columns, arrays, strict=True)
    ]
    return pa.table(arrays, schema=pa.schema(fields))


def definition(mode, *fields, partition_by=()):
    return metadata_action(fields, {MODE: mode}, partition_by)


def test_nested_fields_are_found_at_every_depth(freshlake, tmp_path, mode):
    def point(x, y):
        return struct(mapped("x", x), mapped("y", y, "string"))

    def stored_point(x, y):
        return pa.struct([stored(mode, y, pa.string()), stored(mode, x, pa.int64())])

    array = {"type": "array", "elementType": point(6, 7), "containsNull": True}
    by_name = {
        "type": "map",
        "keyType": "string",
        "valueType": point(9, 10),
        "valueContainsNull": True,
    }
    columns = [
        mapped("id", 1),
        mapped("at", 2, point(3, 4)),
        mapped("path", 5, array),
        mapped("places", 8, by_name),
    ]
    table = create(tmp_path / "t", LEGACY, definition(mode, *columns))
    data = {
        1: [1, 2],
        2: pa.array([("a", 10), None], stored_point(3, 4)),
        5: pa.array([[("b", 20), None], None], pa.list_(stored_point(6, 7))),
        8: pa.array([[("k", ("c", 30))], []], pa.map_(pa.string(), stored_point(9, 10))),
    }
    append(table, file_of(mode, data))

    logical_point = pa.struct({"x": pa.int64(), "y": pa.string()})
    expected = {
        "id": [1, 2],
        "at": pa.array([(10, "a"), None], logical_point),
        "path": pa.array([[(20, "b"), None], None], pa.list_(logical_point)),
        "places": pa.array([[("k", (30, "c"))], []], pa.map_(pa.string(), logical_point)),
    }
    assert_reads(freshlake, table, pa.table(expected))
    assert freshlake.scan(table, "--columns", "at.y AS y", "--where", "at.x = 10") == [{"y": "a"}]


def test_a_column_is_followed_through_renames_and_drops(freshlake, tmp_path, mode):
    before = [mapped("a", 1), mapped("b", 2), mapped("c", 3, "string")]
    table = create(tmp_path / "t", protocol_action("columnMapping"), definition(mode, *before))
    append(table, file_of(mode, {1: [1], 2: [10], 3: ["dropped"]}))
    # Two columns swap their names, and the third is dropped and added again.
    commit(table, definition(mode, mapped("b", 1), mapped("a", 2), mapped("c", 4, "string")))
    append(table, file_of(mode, {1: [2], 2: [20], 4: ["new"]}))

    assert_reads(freshlake, table, pa.table({"b": [1, 2], "a": [10, 20], "c": [None, "new"]}))
    assert freshlake.scan(table, "--version", 1) == [{"a": 1, "b": 10, "c": "dropped"}]
    assert [change["version"] for change in freshlake("changes", table).rows] == [1, 3]


def test_a_table_that_turns_mapping_on_keeps_its_rows_and_takes_no_more(freshlake, tmp_path):
    freshlake("ingest", "t", "-", stdin="id,name\n1,Ada\n")
    table = tmp_path / "t"
    metadata = actions(table, "metaData")[-1]
    # The old names become the physical ones, so the new column `name` must not get the old one's.
    fields = [
        mapped("id", 1, "long", "id"),
        mapped("first", 2, "string", "name"),
        mapped("name", 3, "string"),
    ]
    metadata["schemaString"] = json.dumps(struct(*fields))
    metadata["configuration"][MODE] = "name"
    commit(table, protocol_action("deletionVectors", "columnMapping"), {"metaData": metadata})

    assert_reads(freshlake, table, pa.table({"id": [1], "first": ["Ada"], "name": [None]}))
    assert_only_read(freshlake, table, "columnMapping")


def test_the_feed_passes_a_rewrite_that_turns_mapping_off(freshlake, tmp_path, mode):
    table = create(tmp_path / "t", LEGACY, definition(mode, mapped("id", 1)))
    append(table, file_of(mode, {1: [7]}))
    (old_file,) = actions(table, "add")
    commit(table, definition("none", field("id", "long")), remove_action(old_file))
    append(table, pa.table({"id": [7]}))

    changes = [(row["before"], row["after"]) for row in freshlake("changes", table).rows]
    assert changes == [(None, {"id": 7}), ({"id": 7}, None), (None, {"id": 7})]


def test_partitions_and_statistics_go_by_physical_names(freshlake, tmp_path, mode):
    # Each column has the other's physical name as its own.
    columns = [mapped("id", 1), mapped("p", 2, "long", "q"), mapped("q", 3, "long", "p")]
    table = create(tmp_path / "t", LEGACY, definition(mode, *columns, partition_by=["p", "q"]))
    for key in (1, 2):
        bounds = {"col-1": key}
        stats = {"numRecords": 1, "minValues": bounds, "maxValues": bounds}
        values = {"q": str(key * 10), "p": str(key * 100)}
        add = {"partitionValues": values, "stats": json.dumps(stats)}
        append(table, file_of(mode, {1: [key]}), add=add)

    assert_reads(freshlake, table, pa.table({"id": [1, 2], "p": [10, 20], "q": [100, 200]}))
    assert freshlake("scan", table, "--where", "id = 2", "--stats").stats["files_pruned"] == 1
    assert freshlake("scan", table, "--where", "p = 20", "--stats").stats["partitions_pruned"] == 1
    changes = freshlake("changes", table, "--partition", "p=20").rows
    assert [change["after"]["id"] for change in changes] == [2]


def test_row_groups_are_pruned_by_bounds_and_bloom_filters(freshlake, tmp_path, mode):
    table = create(tmp_path / "t", LEGACY, definition(mode, mapped("id", 1)))
    data = file_of(mode, {1: [0, 10, 20, 30]})
    filters = {data.column_names[0]: {"ndv": 100}}
    append(table, data, row_group_size=2, bloom_filter_options=filters)

    present = freshlake("scan", table, "--where", "id = 20", "--stats")
    assert present.rows == [{"id": 20}]
    assert present.stats["row_groups_pruned"] == 1
    absent = freshlake("scan", table, "--where", "id = 25", "--stats")
    assert absent.stats["row_groups_pruned_by_bloom"] == 1


def test_a_file_without_ids_is_refused_in_id_mode(freshlake, tmp_path):
    table = create(tmp_path / "t", LEGACY, definition("id", mapped("id", 1)))
    append(table, file_of("name", {1: [1]}))
    assert "no field ids" in freshlake("scan", table, code=1).stderr


@pytest.mark.parametrize(
    ("protocol", "mode_name", "column", "cause"),
    [
        (LEGACY, "position", mapped("id", 1), "columnMapping mode position"),
        (LEGACY, "name", field("id", "long"), "delta.columnMapping.physicalName"),
        (protocol_action(), "name", mapped("id", 1), "the protocol lacks the feature"),
    ],
)
def test_a_mapping_that_is_unclear_is_refused(
    freshlake, tmp_path, protocol, mode_name, column, cause
):
    table = create(tmp_path / "t", protocol, definition(mode_name, column))
    assert cause in freshlake("scan", table, code=1).stderr


def test_a_mode_without_the_feature_or_physical_names_is_ignored(binary, tmp_path):
    table = create(tmp_path / "t", protocol_action(), definition("name", field("id", "long")))
    append(table, pa.table({"id": [1]}))
    assert readers.ours(binary)(table).to_pylist() == [{"id": 1}]


def test_sparks_mapped_table_is_only_read(freshlake, shared, tmp_path):
    table = writable_copy(shared / "delta/tables/dv-with-columnmapping/delta", tmp_path / "t")
    assert_only_read(freshlake, table, "columnMapping")
