// The types that a dashboard is checked against: its own, and each panel type's options and custom field settings.
import type { Dashboard } from "./node_modules/@grafana/schema/dist/types/raw/dashboard/x/types.gen";
import type * as stat from "./node_modules/@grafana/schema/dist/types/raw/composable/stat/panelcfg/x/types.gen";
import type * as table from "./node_modules/@grafana/schema/dist/types/raw/composable/table/panelcfg/x/types.gen";
import type * as timeline from "./node_modules/@grafana/schema/dist/types/raw/composable/statetimeline/panelcfg/x/types.gen";
import type * as timeseries from "./node_modules/@grafana/schema/dist/types/raw/composable/timeseries/panelcfg/x/types.gen";

export interface Grafana {
  dashboard?: Dashboard;
  stat?: { options: stat.Options };
  table?: { options: table.Options; custom?: Partial<table.FieldConfig> };
  timeseries?: { options: timeseries.Options; custom?: timeseries.FieldConfig };
  "state-timeline"?: { options: timeline.Options; custom?: timeline.FieldConfig };
}
